# A sweep as Snakemake users write it by hand: one job for each config.
rule all:
    input:
        collect("results/{a}_{b}.tsv", a=range(250), b=range(200)),


rule train:
    output:
        "results/{a}_{b}.tsv",
    shell:
        "python train.py {wildcards.a} {wildcards.b} >{output}"
