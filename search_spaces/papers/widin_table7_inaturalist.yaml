# WIDIn, Table 7, on iNaturalist 2018. The source column is the table's Overall.
extends: shared/long_tail_rows

data: {dataset: inaturalist18}
refit: true  # Its validation images are a part of the official training split.

published:
  where: WIDIn, Table 7. iNaturalist 2018; our rows freeze CLIP, where the paper's peers train an RN50 (LogitAdj and TSC from scratch, the others from CLIP)
  rows:
    best: {source: 75.45}
    baseline, ViT-B/16: {source: 73.72}
    zero-shot, ViT-B/16: {source: 4.16}
    WIDIn, RN50: {source: 73.20}
    baseline, RN50: {source: 71.85}
    zero-shot, RN50: {source: 3.41}
    LWS, from scratch: {source: 65.90}
    LogitAdj, frozen RN50: {source: 68.44}
    TSC, frozen RN50: {source: 69.70}
    NCM, frozen RN50: {source: 65.30}
    cRT, frozen RN50: {source: 69.90}
    tau-normalized, frozen RN50: {source: 71.20}
    LWS, frozen RN50: {source: 71.00}
