"""The compiled stages of the E-step. Each works on a tile of points, and on each point alone.

Shapes: T points, of which the first `n` are in use; rows of D values, padded with zeros to Dp;
H units, padded to Hp; and K places for a point's states, in the order: Hp single-unit states,
S multi-unit states, the empty state, padding. Dp, Hp and K are multiples of `SLAB`. Data and
weights come scaled by a power of two to a magnitude of at most 1.
"""
