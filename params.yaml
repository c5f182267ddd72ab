demo:
  synthetic_en: {language: en, people: 48, seed: 0}
  synthetic_zh: {language: zh, people: 36, seed: 0}
  synthetic_subtitles: {films: 20, lines: 40, seed: 0}
corpora:
  synthetic_en:
    path: data/demo/synthetic_en
    language: en
    cases: []
    controls: []
    labels:
    speaker_id:
    task:
    participant:
  synthetic_zh:
    path: data/demo/synthetic_zh
    language: zh
    cases: []
    controls: []
    labels:
    speaker_id:
    task:
    participant:
cv:  # docs/reference/parameters.md explains every key
  folds: 4
  repeats: 2
  split: speaker
  beside:
  seed: 0
features:
  synthetic_en:
    encoder: auto
    revision:
    layer: -2
    precision: auto
    corpus: synthetic_en
    speech: dialogue,participant
  synthetic_zh:
    encoder: auto
    revision:
    layer: -2
    precision: auto
    corpus: synthetic_zh
    speech: dialogue,participant
parallel:
  synthetic_subtitles:
    path: data/demo/synthetic_subtitles
    second:
    languages: en,zh
    lines: 5
    max_chunks:
    max_text_mb:
    held_out: 0.1
    seed: 0
parallel_features:
  synthetic_subtitles:
    parallel: synthetic_subtitles
    source: synthetic_en
    target: synthetic_zh
methods:
  ensemble:
    speech: participant
    views: words,stems,agreement,vectors,summary,measures
    content_units: []
    penalty: 2.0
    seed: 0
  contrastive:
    speech: dialogue
    lr: 0.001
    n1: 20
    n2: 20
    patience: 5
    tolerance: 0.01
    min_steps: 30
    max_steps: 100
    pooling: attention
    cls_lr: 1e-05
    decision: midpoint
    precision: auto
    seed: 0
  tfidf: {speech: dialogue, c: 1.0}
  bert_logistic: {speech: dialogue, c: 1.0}
  gpnet:
    speech: dialogue
    repeats: 1
    encoder: auto
    lr: 0.001
    batch: 50
    epochs: 15
    min_steps: 30
    dropout: 0.1
    precision: auto
    seed: 0
    input: vectors
    embedding: 300
    purification: subtract
    width: 32
    blocks: 3
    g_lr: 0.01
  transformer:
    parent: gpnet
    speech: inherit
    repeats: inherit
    encoder: inherit
    lr: inherit
    batch: inherit
    epochs: inherit
    min_steps: inherit
    dropout: inherit
    precision: inherit
    seed: inherit
    input: inherit
    embedding: inherit
    purification: none
    width: inherit
    blocks: inherit
    g_lr: inherit
  aligned: {speech: dialogue, shrinkage: 1.0, power: 2.0, c: 1.0}
  bilingual:
    speech: dialogue
    repeats:
    lr: 0.0015
    pooling_lr: 0.00001
    batch: 512
    hidden: 128
    n1: 20
    n2: 10
    lambda1: 1.0
    lambda2: 1.0
    lambda3: 1.0
    loss_ae: true
    joint: true
    whiten: true
    centre: true
    patience: 5
    tolerance: 0.01
    max_epochs: 30
    max_steps: 48
    decision: midpoint
    precision: auto
    seed: 0
runs:
  vectors:
    synthetic_en-ensemble:
      corpus: synthetic_en
      method: ensemble
      features: synthetic_en
    synthetic_en-contrastive:
      corpus: synthetic_en
      method: contrastive
      features: synthetic_en
    synthetic_en-bert_logistic:
      corpus: synthetic_en
      method: bert_logistic
      features: synthetic_en
    synthetic_en-gpnet:
      corpus: synthetic_en
      method: gpnet
      features: synthetic_en
    synthetic_en-transformer:
      corpus: synthetic_en
      method: transformer
      features: synthetic_en
    synthetic_zh-ensemble:
      corpus: synthetic_zh
      method: ensemble
      features: synthetic_zh
    synthetic_zh-contrastive:
      corpus: synthetic_zh
      method: contrastive
      features: synthetic_zh
    synthetic_zh-bert_logistic:
      corpus: synthetic_zh
      method: bert_logistic
      features: synthetic_zh
  text:
    synthetic_en-tfidf: {corpus: synthetic_en, method: tfidf}
    synthetic_zh-tfidf: {corpus: synthetic_zh, method: tfidf}
  parallel:
    synthetic_zh-aligned:
      corpus: synthetic_zh
      method: aligned
      features: synthetic_zh
      source: synthetic_en
      source_features: synthetic_en
      parallel: synthetic_subtitles
    synthetic_zh-bilingual:
      corpus: synthetic_zh
      method: bilingual
      features: synthetic_zh
      source: synthetic_en
      source_features: synthetic_en
      parallel: synthetic_subtitles
shortcuts:
- synthetic_en
- synthetic_zh
fit: {synthetic_en: {method: ensemble}, synthetic_zh: {method: ensemble}}
report: {prevalence: 0.1, draws: 2000, seed: 0, min_group: 5, ci_width: 0.1}
