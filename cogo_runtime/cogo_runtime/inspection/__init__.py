"""`cogo inspect`: finds how an ONNX file's input is prepared, from labelled images."""
