"""Penalised least squares: cross-products of the rows, and their sparse factorisation."""
