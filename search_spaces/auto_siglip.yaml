# auto, on SigLIP 2 B/16 alone. It is strong on everyday classes, and its model is a little lighter.
extends: auto

candidates: {dinov2: null}
