"""An encoder with a CTC head, such as Jasper."""
