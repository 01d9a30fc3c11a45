rule train:
    """Train under torchrun. Checkpoints are not outputs, so a rerun resumes."""
    input:
        unpack(pipeline.inputs("train")),
    output:
        f"{RESULTS}/train/training.json",
        record=f"{RESULTS}/records/train.json",
    log:
        f"{RESULTS}/logs/train.log",
    params:
        path=pipeline.paths("train"),
    threads: pipeline.threads("train")
    resources:
        srun=pipeline.srun,
        **pipeline.resources("train"),
    retries: pipeline.resubmissions
    conda:
        "../envs/programs.yaml"
    shell:
        "{resources.srun}stapes train --data={params.path[data]:q}"
        " --resolved={params.path[resolved]:q} --features={params.path[features]:q}"
        " --cmvn={params.path[cmvn]:q} --vocab={params.path[vocab]:q}"
        " --runs={params.path[runs]:q} --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule average:
    """Average the weights of several epochs."""
    input:
        unpack(pipeline.inputs("average")),
    output:
        f"{RESULTS}/average/bundle.json",
        record=f"{RESULTS}/records/average.json",
    log:
        f"{RESULTS}/logs/average.log",
    params:
        path=pipeline.paths("average"),
    threads: pipeline.threads("average")
    resources:
        **pipeline.resources("average"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes average --train={params.path[train]:q} --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule tune:
    """Choose the search, and which checkpoints to average, on the dev set."""
    input:
        unpack(pipeline.inputs("tune")),
    output:
        f"{RESULTS}/tuned/bundle.json",
        record=f"{RESULTS}/records/tune.json",
    log:
        f"{RESULTS}/logs/tune.log",
    params:
        path=pipeline.paths("tune"),
    threads: pipeline.threads("tune")
    resources:
        **pipeline.resources("tune"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes tune --model={params.path[model]:q} --data={params.path[data]:q}"
        " --train={params.path[train]:q} --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule bundle:
    """Put the weights and the search into one movable folder."""
    input:
        unpack(pipeline.inputs("bundle")),
    output:
        f"{RESULTS}/model/bundle.json",
        f"{RESULTS}/model/model.safetensors",
        record=f"{RESULTS}/records/bundle.json",
    log:
        f"{RESULTS}/logs/bundle.log",
    params:
        path=pipeline.paths("bundle"),
    threads: pipeline.threads("bundle")
    resources:
        **pipeline.resources("bundle"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes bundle --model={params.path[model]:q} --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"


rule export:
    """Write the exports, and check them on dev utterances."""
    input:
        unpack(pipeline.inputs("export")),
    output:
        f"{RESULTS}/export/export.json",
        record=f"{RESULTS}/records/export.json",
    log:
        f"{RESULTS}/logs/export.log",
    params:
        path=pipeline.paths("export"),
    threads: pipeline.threads("export")
    resources:
        **pipeline.resources("export"),
    conda:
        "../envs/programs.yaml"
    shell:
        "stapes export --model={params.path[model]:q} --data={params.path[data]:q}"
        " --out={params.path[out]:q}"
        " --recipe={input.settings:q} --record={output.record:q} --log={log:q}"
