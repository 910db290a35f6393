# Office-Home: learn 65 everyday objects from camera pictures, and test on art, clip art and product shots.
# The encoder, the search and the baselines are those of pacs.yaml.
extends: pacs

data: {dataset: office-home, source: Real World}
