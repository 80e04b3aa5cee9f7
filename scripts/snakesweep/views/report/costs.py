"""Builds the report's table of compute hours, energy and CO2."""

from collections.abc import Iterator

from snakesweep.analysis.cost import Cost
from snakesweep.views.formatting import format_count
from snakesweep.views.table import Table

MIN_FULLY_METERED_FRACTION = 0.995  # of the GPU-hours. It rounds to 100%.


def build_cost_table(costs: dict[str, Cost], total: Cost, co2_g_per_kwh: float | None) -> Table:
    """Build a row for each of `costs`. Unmeasured columns are omitted, since 0 would be wrong."""
    labeled_costs = list(costs.items())
    if len(costs) > 1:
        labeled_costs.append(("Total", total))
    is_metered = bool(total.metered_gpu_hours)
    header = ["", *_format_cells(total, is_metered, co2_g_per_kwh)]
    rows = []
    for label, cost in labeled_costs:
        rows.append([label, *_format_cells(cost, is_metered, co2_g_per_kwh).values()])
    return Table("Cost of all attempts", header, rows, list(_format_notes(total, co2_g_per_kwh)))


def _format_cells(cost: Cost, with_energy: bool, co2_g_per_kwh: float | None) -> dict[str, str]:
    """Format one row by column name. The CO2 column needs `with_energy` and `co2_g_per_kwh`."""
    are_hours_known = cost.unknown_resource_trial_count < cost.trial_count
    cells = {
        "trials": f"{cost.trial_count:,}",
        "attempts": f"{cost.attempt_count:,}",
        "CPU-hours": _format_amount(cost.cpu_hours, are_hours_known),
        "GPU-hours": _format_amount(cost.gpu_hours, are_hours_known),
    }
    if with_energy:
        is_energy_known = bool(cost.metered_gpu_hours or not cost.gpu_hours)
        cells["GPU energy (kWh)"] = _format_amount(cost.energy_kwh, is_energy_known)
        if co2_g_per_kwh is not None:
            co2_kg = cost.energy_kwh * co2_g_per_kwh / 1000
            cells["CO₂ (kg)"] = _format_amount(co2_kg, is_energy_known)
    return cells


def _format_notes(total: Cost, co2_g_per_kwh: float | None) -> Iterator[str]:
    """State what the table omits."""
    if total.unknown_resource_trial_count:
        trials = format_count(total.unknown_resource_trial_count, "trial")
        yield f"The hours leave out {trials} run elsewhere."
    metered_hours = total.metered_gpu_hours
    if metered_hours < MIN_FULLY_METERED_FRACTION * total.gpu_hours:
        percentage = f"{metered_hours / total.gpu_hours:.0%}" if metered_hours else "none"
        yield f"Energy was measured for {percentage} of the GPU-hours."
    if metered_hours and co2_g_per_kwh is None:
        yield "For CO₂, set co2_g_per_kwh in config/site.yaml."


def _format_amount(amount: float, is_known: bool) -> str:
    if not is_known:
        return "unknown"
    if 0 < amount < 0.001:
        return "<0.001"
    return f"{amount:,.0f}" if amount >= 100 else f"{amount:.3g}"
