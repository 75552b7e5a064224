"""The search method: each point keeps one state, and improves it a little on every visit."""
