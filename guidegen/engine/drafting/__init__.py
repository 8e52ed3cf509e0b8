"""Speculative decoding: each pass carries a tree of draft tokens, which may save later passes.

Drafters (drafter.py) propose tokens. The speculator (speculator.py) estimates how likely each is to
be accepted (acceptance.py), grows a tree from them under the constraint (draft_tree.py), and keeps
the part that is worth its cost (sizing.py). After the pass, the decoder samples as it would without
drafts, and goes down the tree for as long as the tree has its tokens (verification.py). So drafts
never change the output.
"""
