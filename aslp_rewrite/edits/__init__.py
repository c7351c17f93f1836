"""One module for each kind of instruction edit. Each turns its own table into the model's InstructionEdits."""
