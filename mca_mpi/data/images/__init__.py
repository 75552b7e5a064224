"""Image files, and the patches cut from them. A format reads pixels only when asked."""
