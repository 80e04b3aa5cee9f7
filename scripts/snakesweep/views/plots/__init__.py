"""Figures. `render` chooses plots, a `BasePlot` draws panels, and `layout` arranges them."""
