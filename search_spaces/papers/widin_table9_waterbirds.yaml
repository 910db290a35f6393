# WIDIn, Tables 9 and 10: train on birds before their usual background, and test on all four groups.
extends: shared/widin

data: {dataset: waterbirds}

prompts:
  domains:  # a test image's background is unknown, so both domains average both places
    matched: &places ["the photo of {a} {class} in the forest", "the photo of {a} {class} on the water"]
    mismatched: *places

compare: {baselines: [zero_shot, zero_shot_domains, linear_probe]}

published:
  where: WIDIn, Table 9. Waterbirds, CLIP
  rows:
    best:
      landbird on land: 99.31
      waterbird on water: 98.70
      landbird on water: 52.84
      waterbird on land: 92.81
    zero_shot:
      landbird on land: 99.45
      waterbird on water: 97.64
      landbird on water: 48.87
      waterbird on land: 66.51
