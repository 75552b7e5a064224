"""The search for components: starts, EM under the constraints, and what improves its result."""
