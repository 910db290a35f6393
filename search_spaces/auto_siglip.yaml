# auto, on SigLIP B/16. It is far stronger on everyday classes, and several times slower on a CPU.
extends: auto

encoders: {image: "hf:google/siglip-base-patch16-224", text: null}
align: {mode: none}
