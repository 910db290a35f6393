# The rows of GC-CLIP's Tables 7 and 8. One detector pass here gives the boxes of the paper's Multi-Pass.
extends: shared/gc_variants
compare:
  details: [top_k]
  rows: {guided: null, whole image: null}
