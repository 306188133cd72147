"""Q-learning from replay.

`dqn.py` and `r2d2.py` have the losses, and `learning.py` the update that follows their gradient.
A loss is put together from one of `targets/`, which says what to bootstrap from, and one of
`heads/`, which says what the network predicts and how far that is from the target.
"""
