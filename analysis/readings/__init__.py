"""What outputs mean to a person: classes, events, boxes, keypoints, masks, pictures and sound."""
