"""The stored forms of maps, layouts, restore data and the layout history. See docs/formats.md."""
