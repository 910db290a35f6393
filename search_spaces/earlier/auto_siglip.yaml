# As the first release had it. Only sweeps that it began read this file.
extends: auto

encoders: {image: "hf:google/siglip-base-patch16-224", text: null}
align: {mode: none}
