# The rows that Tables 7 and M1 run.
extends: shared/long_tail
compare:
  label: WIDIn, ViT-B/16
  rows:
    baseline, ViT-B/16: {method: cosine_probe}
    zero-shot, ViT-B/16: {method: zero_shot}
    WIDIn, RN50: {encoders: &rn50 {image: open_clip:RN50/openai}}
    baseline, RN50: {encoders: *rn50, method: cosine_probe}
    zero-shot, RN50: {encoders: *rn50, method: zero_shot}
    NCM, frozen RN50: {encoders: *rn50, method: ncm}
    LogitAdj, frozen RN50: {encoders: *rn50, method: linear_probe}
    cRT, frozen RN50: {encoders: *rn50, method: crt}
    tau-normalized, frozen RN50: {encoders: *rn50, method: tau_norm}
    LWS, frozen RN50: {encoders: *rn50, method: lws}
    TSC, frozen RN50: {encoders: *rn50, method: tsc}
