# WIDIn from DomainNetMini's sketches to its clip art, paintings and photographs.
extends: shared/widin
data: {dataset: domainnet-mini, source: sketch}
refit: true  # The paper's protocol trains on the whole training split.
prompts:
  domains:
    real: ["the photo of {a} {class}"]
