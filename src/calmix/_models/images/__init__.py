"""Finding and decoding images, and encoding them as pixels or embeddings.

1. Find the images and their labels, as an `ImageList` (`listing.py`). `sources.py` picks the reader
   for the input: `folders.py` and `folder_scan.py`, `arrays.py`, or for a table `paths.py` and
   `file_search.py`.
2. Before training, check each image and summarise it (`inspection.py`).
3. Decode them: `files.py` opens one, `decode.py` resizes it, and `images.py` holds a collection.
   Images of more than 8 bits are read by `high_bit_depth.py` and scaled by `levels.py`.
4. Hand them to the trained model (`encoder.py`), as pixels or as embeddings (`frozen.py`).
"""
