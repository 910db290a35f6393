# A separately trained image tower with CLIP's 768-wide text tower (C.1), beside a linear classifier.
encoders: {text: open_clip:ViT-L-14/openai}
compare:
  label: WIDIn, CLIP-Text
  baselines: [linear_probe]
