# WIDIn, Table 7, on iNaturalist 2018. The source column is the table's Overall.
extends: shared/long_tail_rows

data: {dataset: inaturalist18}

published:
  where: WIDIn, Table 7. iNaturalist 2018; our rows freeze CLIP, and the quoted peers train an RN50
  rows:
    best: {source: 75.45}
    baseline, ViT-B/16: {source: 73.72}
    zero-shot, ViT-B/16: {source: 4.16}
    WIDIn, RN50: {source: 73.20}
    baseline, RN50: {source: 71.85}
    zero-shot, RN50: {source: 3.41}
    LWS, from scratch: {source: 65.90}
    LogitAdj, from scratch: {source: 68.44}
    TSC, from scratch: {source: 69.70}
    NCM, from CLIP: {source: 65.30}
    cRT, from CLIP: {source: 69.90}
    tau-normalized, from CLIP: {source: 71.20}
    LWS, from CLIP: {source: 71.00}
