# WIDIn from CUB's photographs to CUB-200-Paintings. Without the paintings there is no target.
extends: shared/widin
data: {dataset: cub}
refit: true  # The paper's protocol trains on the whole training split.
