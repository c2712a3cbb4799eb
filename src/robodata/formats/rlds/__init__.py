"""The files of RLDS: TFRecord framing and tf.Example."""
