"""Sparse and non-negative PCA by EM (Sigg and Buhmann, ICML 2008).

Loadings are rows throughout: one component is (D,), and several are (m, D).
"""
