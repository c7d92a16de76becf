"""The test protocols, and the resampling that shows an image under each."""
