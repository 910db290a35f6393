# WIDIn, Table 3, on CUB-Painting: linear probes for the object and for the domain.
extends: shared/cub_painting

compare: {details: [probes]}

published:
  where: WIDIn, Table 3. CUB-Painting, CLIP ViT-L/14
  rows:
    best:
      object, original, source: 85.91
      object, original, target: 64.33
      object, specific, source: 51.78
      object, specific, target: 36.82
      object, invariant, source: 87.47
      object, invariant, target: 68.76
      domain, original: 90.85
      domain, specific: 97.31
      domain, invariant: 75.30
