# GC-CLIP, Figure 15: centre crops of ImageNetS919-SM, by the share of each side that they keep.
extends: shared/gc

data: {dataset: imagenet-s, max_object_size: 0.2}

compare:
  label: guided
  rows:
    whole image: {cropping: {guide: none}}
    centre 90%: {cropping: {guide: center, center_ratio: 0.9}}
    centre 80%: {cropping: {guide: center, center_ratio: 0.8}}
    centre 70%: {cropping: {guide: center, center_ratio: 0.7}}
    centre 60%: {cropping: {guide: center, center_ratio: 0.6}}
    centre 50%: {cropping: {guide: center, center_ratio: 0.5}}
    centre 40%: {cropping: {guide: center, center_ratio: 0.4}}
    centre 30%: {cropping: {guide: center, center_ratio: 0.3}}
    centre 20%: {cropping: {guide: center, center_ratio: 0.2}}
    centre 10%: {cropping: {guide: center, center_ratio: 0.1}}
