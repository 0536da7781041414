"""Operator definitions, by family. Importing a module registers its operators."""
