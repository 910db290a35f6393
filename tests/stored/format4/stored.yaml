data: {root: images, layout: folders, source: photo}
encoders: {image: "hf:./clip", precision: int8}
method: ridge
members: [{weight: 1}, {weight: 1, changes: {method: lda, restyle.train_views: 0}}]
restyle: {train_views: 1, train_families: [camera]}
refit: true
search: {trials: 2, select: cross_val, space: {ridge.penalty: {loguniform: [0.1, 1]}}}
compare: {baselines: [], seeds: 1}
