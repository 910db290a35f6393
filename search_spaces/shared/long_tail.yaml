# D.4: frozen towers, one square layer on the features, and logit-adjusted cross-entropy.
extends: shared/widin
encoders: {image: open_clip:ViT-B-16/openai}
head: {adapter: true}
loss: {logit_adjustment: 1}
compare: {details: [class_frequency]}
