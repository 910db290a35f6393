# GC-CLIP as its appendix sets it: ViT-B/32, OWL-ViT on the top five classes, a margin of 0.2.
# The prompt is ours. Nothing is trained or chosen, so only the test images are read.
data: {val_fraction: 0, test_fraction: 1}
encoders: {image: open_clip:ViT-B-32/openai, precision: fp32, framing: crop}

method: zero_shot
prompts:
  sets:
    category: ["a photo of {a} {class}"]
cropping: {guide: detector, detector: hf:google/owlvit-base-patch32, top_k: 5, margin: 0.2}

compare: {baselines: [], seeds: 1}
