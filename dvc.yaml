# The pipeline. A stage is stages/<name>.py, and runs once for each entry of its section of params.yaml.
# Outputs under data/ are patient data, so none is pushed.

vars:  # defaults for the optional sections of params.yaml
  - translations: {}
    parallel: {}
    parallel_features: {}
    features: {}
    runs: {text: {}, vectors: {}, source: {}, parallel: {}}
    fit: {}
    external: {}
    permutations: {}
    figures: {shrinking: {}, masking: {}}

stages:
  stamp:
    desc: Hash each stage's code, packages and external files, so that a change reruns only the affected stages
    cmd: python -m stages.stamp
    always_changed: true
    outs:
      - data/stamps: {cache: false, push: false}
      - inputs.lock: {cache: false, persist: true}

  transcribe:
    foreach: ${corpora}
    do:
      desc: Transcribe a corpus's recordings, or align its manual transcripts with them
      cmd: python -m stages.transcribe ${key}
      deps: ["data/stamps/transcribe.${key}"]
      outs:
        - data/recognised/${key}.json: {push: false}

  parse:
    foreach: ${corpora}
    do:
      desc: Read a corpus into tables of transcripts and of utterances
      cmd: python -m stages.parse ${key}
      params: ["corpora.${key}"]
      deps: ["data/stamps/parse.${key}", "data/recognised/${key}.json"]
      outs:
        - data/transcripts/${key}.parquet: {push: false}
        - data/transcripts/${key}.utterances.parquet: {push: false}
        - data/transcripts/${key}.json: {push: false}

  split:
    foreach: ${corpora}
    do:
      desc: Assign participants to the folds that all methods use
      cmd: python -m stages.split ${key}
      params: [cv]
      deps: [data/stamps/split, "data/transcripts/${key}.parquet", "data/transcripts/${key}.json"]
      outs:
        - data/folds/${key}.parquet: {push: false}

  translate:
    foreach: ${translations}
    do:
      desc: Translate a corpus into another language
      cmd: python -m stages.translate ${key}
      params: ["translations.${key}"]
      deps:
        - data/stamps/translate.${key}
        - data/transcripts/${item.corpus}.parquet
        - data/transcripts/${item.corpus}.json
      outs:
        - data/transcripts/${key}.parquet: {push: false}
        - data/transcripts/${key}.json: {push: false}

  embed:
    foreach: ${features}
    do:
      desc: Store a frozen encoder's embedding of every token
      cmd: python -m stages.embed ${key}
      params: ["features.${key}"]
      deps: ["data/stamps/embed.${key}", "data/transcripts/${item.corpus}.parquet"]
      outs:
        - data/vectors/${key}: {push: false}

  chunk:
    foreach: ${parallel}
    do:
      desc: Join aligned subtitle lines into chunks of a transcript's length
      cmd: python -m stages.chunk ${key}
      params: ["parallel.${key}"]
      deps: ["data/stamps/chunk.${key}"]
      outs:
        - data/chunks/${key}.parquet: {push: false}

  embed_parallel:
    foreach: ${parallel_features}
    do:
      desc: Embed both sides of the chunks
      cmd: python -m stages.embed_parallel ${key}
      params: ["parallel.${item.parallel}.languages", "features.${item.source}", "features.${item.target}"]
      deps: ["data/stamps/embed_parallel.${key}", "data/chunks/${item.parallel}.parquet"]
      outs:
        - data/parallel/${key}: {cache: false, push: false}  # too large to duplicate in the cache

  # DVC has no optional dependency, so cross-validation has a stage for each set of inputs.
  evaluate_text:
    foreach: ${runs.text}
    do: &evaluate
      desc: Cross-validate a method, and store its held-out scores
      cmd: python -m stages.evaluate ${key}
      params: ["methods.${item.method}"]
      deps:
        - data/stamps/evaluate.${key}
        - data/transcripts/${item.corpus}.parquet
        - data/folds/${item.corpus}.parquet
      outs:
        - data/scores/${key}: {push: false}

  evaluate_vectors:
    foreach: ${runs.vectors}
    do:
      <<: *evaluate
      deps:
        - data/stamps/evaluate.${key}
        - data/transcripts/${item.corpus}.parquet
        - data/folds/${item.corpus}.parquet
        - data/vectors/${item.features}

  evaluate_source:
    foreach: ${runs.source}
    do:
      <<: *evaluate
      deps:
        - data/stamps/evaluate.${key}
        - data/transcripts/${item.texts}.parquet
        - data/folds/${item.corpus}.parquet
        - data/vectors/${item.features}
        - data/transcripts/${item.source}.parquet
        - data/vectors/${item.source_features}

  evaluate_parallel:
    foreach: ${runs.parallel}
    do:
      <<: *evaluate
      deps:
        - data/stamps/evaluate.${key}
        - data/transcripts/${item.corpus}.parquet
        - data/folds/${item.corpus}.parquet
        - data/vectors/${item.features}
        - data/transcripts/${item.source}.parquet
        - data/vectors/${item.source_features}
        - data/parallel/${item.parallel}

  shortcuts:
    foreach: ${shortcuts}
    do:
      desc: Cross-validate the baselines that read none of the participant's words
      cmd: python -m stages.shortcuts ${item}
      deps: [data/stamps/shortcuts, "data/transcripts/${item}.parquet", "data/folds/${item}.parquet"]
      outs:
        - data/scores/shortcuts.${item}: {push: false}

  # The next six stages depend on a finished run, whose record changes with its data, settings and code.
  fit:
    foreach: ${fit}
    do:
      desc: Fit a run's method on the whole corpus, for `cookietheft predict`
      cmd: python -m stages.fit ${key}
      deps: ["data/stamps/fit.${key}", "data/scores/${key}-${item.method}", "data/transcripts/${key}.json"]
      outs:
        - data/models/${key}: {push: false}

  covariates:
    foreach: ${fit}
    do:
      desc: Compare the covariates alone with the covariates and language
      cmd: python -m stages.covariates ${key}
      params: ["corpora.${key}"]
      deps: ["data/stamps/covariates.${key}", "data/scores/${key}-${item.method}", "data/transcripts/${key}.json"]
      outs:
        - data/scores/covariates.${key}: {push: false}

  permutations:
    foreach: ${permutations}
    do:
      desc: Repeat cross-validation with permuted labels
      cmd: python -m stages.permutations ${key}
      params: ["permutations.${key}"]
      deps: ["data/stamps/permutations.${key}", "data/scores/${key}-${item.method}"]
      outs:
        - data/scores/permutations.${key}.json: {push: false}

  external:
    foreach: ${external}
    do:
      desc: Test a run's fitted model on another corpus
      cmd: python -m stages.external ${key}
      deps:
        - data/stamps/external.${key}
        - data/scores/${item.fitted_on}-${item.method}
        - data/transcripts/${item.corpus}.parquet
      outs:
        - data/scores/external.${key}: {push: false}

  shrinking:
    foreach: ${figures.shrinking}
    do:
      desc: Measure accuracy as the training set shrinks
      cmd: python -m stages.shrinking ${key}
      params: ["figures.shrinking.${key}"]
      deps: ["data/stamps/shrinking.${key}", "data/scores/${key}"]
      outs:
        - data/scores/shrinking.${key}.parquet: {push: false}

  masking:
    foreach: ${figures.masking}
    do:
      desc: Measure accuracy as words are masked
      cmd: python -m stages.masking ${key}
      params: ["figures.masking.${key}"]
      deps: ["data/stamps/masking.${key}", "data/scores/${key}"]
      outs:
        - data/scores/masking.${key}.parquet: {push: false}

  report:
    desc: Compute every metric from the held-out scores. Git tracks the metrics and the plot data
    cmd: python -m stages.report
    params: [cv, report, runs]
    deps: [data/stamps/report, data/scores, data/transcripts]
    metrics:
      - metrics/headline.json: {cache: false}
    outs:
      - metrics/summary.json: {cache: false}
      - metrics/roc.csv: {cache: false}
      - metrics/confusion.csv: {cache: false}
      - metrics/shrinking.csv: {cache: false}
      - metrics/masking.csv: {cache: false}
      # These describe the participants, so git ignores them.
      - metrics/report.html: {push: false}
      - metrics/report.docx: {cache: false, persist: true}  # so that DVC never deletes a user's edits or files
      - metrics/tables: {cache: false, persist: true}
      - metrics/figures: {cache: false, persist: true}

plots:
  - metrics/roc.csv: {template: stages/plots/lines.json, x: fpr, y: tpr, title: "ROC, averaged over repeats"}
  - metrics/confusion.csv: {template: stages/plots/confusion.json, x: predicted, y: actual, title: Proportion of each actual class}
  - metrics/shrinking.csv: {template: stages/plots/lines.json, x: percent, y: balanced_accuracy, title: Training people kept}
  - metrics/masking.csv: {template: stages/plots/lines.json, x: percent, y: decrement, title: Vocabulary masked}
