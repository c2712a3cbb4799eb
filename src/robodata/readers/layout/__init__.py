"""What every store of named arrays (HDF5, npz) shares: finding episodes, roles, fields and image ranges."""
