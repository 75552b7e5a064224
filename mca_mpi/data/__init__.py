"""Readers, patches, preprocessing and synthetic data, each giving one rank its shard."""
