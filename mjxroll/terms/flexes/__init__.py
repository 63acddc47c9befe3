"""Cloth, ropes and soft volumes: their terms, and how a reset places them."""
