# GC-CLIP, Tables 7 and 8, on ImageNetS919-SM, with description prompts.
# It needs a JSON file of {class: [phrase, ...]}: --set prompts.descriptions=FILE
extends: gc_table7_imagenet_s_small

prompts: {descriptions: descriptions.json}

published:
  where: GC-CLIP, Tables 7 and 8. ImageNetS919-SM, CLIP ViT-B/32, description prompts
  rows:
    best: {source: 60.07, similarity: 30.51}
    guided, random crops: {source: 59.08}
    random crops: {similarity: 30.17}
    Single-Pass, multi-margin: {source: 59.47}
    Single-Pass, random crops: {source: 57.84}
