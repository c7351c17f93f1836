"""Keeps debug info consistent with a layout, and translates addresses between layouts."""
