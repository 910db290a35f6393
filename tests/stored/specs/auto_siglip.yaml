# auto, on SigLIP 2 B/16 alone. It is strong on everyday classes, and its model is a little lighter.
extends: auto

candidates: {dinov2: null}
encoders: {image: "hf:google/siglip2-base-patch16-224", text: null}
align: {mode: none}
