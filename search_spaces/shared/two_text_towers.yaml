# The three rows that Tables 2 and 8 give each image tower.
extends: shared/clip_text
compare:
  rows:
    WIDIn, BERT: {encoders: {text: hf:google-bert/bert-base-uncased}}
