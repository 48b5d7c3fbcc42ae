"""Gives the bundled operators their result shapes and gradients. The loader runs this after each bundled library."""

from opsbuild.tracing import register_loaded_operators

register_loaded_operators()
