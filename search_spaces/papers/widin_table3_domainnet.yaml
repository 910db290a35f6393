# WIDIn, Table 3, on DomainNetMini: linear probes for the object and for the domain.
extends: shared/domainnet_mini

compare: {details: [probes]}

published:
  where: WIDIn, Table 3. DomainNetMini, CLIP ViT-L/14
  rows:
    best:
      object, original, source: 95.03
      object, original, target: 93.75
      object, specific, source: 37.16
      object, specific, target: 30.97
      object, invariant, source: 97.08
      object, invariant, target: 96.01
      domain, original: 76.22
      domain, specific: 88.91
      domain, invariant: 48.14
