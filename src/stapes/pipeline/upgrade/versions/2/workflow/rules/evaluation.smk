rule decode:
    """Transcribe the dev and test sets."""
    input:
        unpack(pipeline.inputs("decode")),
    output:
        f"{RESULTS}/dev.hyp",
        f"{RESULTS}/test.hyp",
        record=f"{RESULTS}/records/decode.json",
    log:
        f"{RESULTS}/logs/decode.log",
    params:
        path=pipeline.paths("decode"),
        options=pipeline.options("decode"),
    threads: pipeline.threads("decode")
    resources:
        **pipeline.resources("decode"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes decode --model={params.path[model]:q} --data={params.path[data]:q}"
        " --out={params.path[out]:q} {params.options:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule score:
    """Measure the word error rate, or the family's own metric."""
    input:
        unpack(pipeline.inputs("score")),
    output:
        f"{RESULTS}/metrics.json",
        record=f"{RESULTS}/records/score.json",
    log:
        f"{RESULTS}/logs/score.log",
    params:
        path=pipeline.paths("score"),
        options=pipeline.options("score"),
    threads: pipeline.threads("score")
    resources:
        **pipeline.resources("score"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes score {params.options:q} --out={params.path[out]:q}"
        " --record={output.record:q} --log={log:q}"


rule report:
    """Write the HTML report."""
    input:
        unpack(pipeline.inputs("report")),
    output:
        f"{RESULTS}/report.html",
        record=f"{RESULTS}/records/report.json",
    log:
        f"{RESULTS}/logs/report.log",
    params:
        path=pipeline.paths("report"),
    threads: pipeline.threads("report")
    resources:
        **pipeline.resources("report"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes report --results={params.path[results]:q} --data={params.path[data]:q}"
        " --out={params.path[out]:q}"
        " --about={input.settings:q} --record={output.record:q} --log={log:q}"
