"""EAGLE draft heads: one small layer that predicts a model's next hidden states.

As in the EAGLE papers, a *feature* is a token's last hidden state. An *entry* is one input position
of the head, made from a feature and the embedding of the next token.

- `loading`: recognises a head, checks it against the model, and attaches it to the back end.
- `checkpoint`: reads the head's files.
- `head`: the network.
- `features`: keeps the feature of each token in the model's KV cache.
- `predictor`: runs the head over a draft tree, with a KV cache of its own.
- `scoring`: turns a predicted feature into likely tokens.

`engine.drafting` decides the tree's shape, and `training.draft` trains heads.
"""
