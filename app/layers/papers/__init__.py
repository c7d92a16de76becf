"""The layers of SFCNN, SiCNN and Maxout."""
