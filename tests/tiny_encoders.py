"""Tiny random encoders of each family, saved as the hub would serve them."""

import torch


def tiny_encoder(family, folder, seed=0):
    import transformers as hf

    sizes = {"hidden_size": 8, "num_hidden_layers": 3, "num_attention_heads": 2, "intermediate_size": 16}
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        if family == "whisper":
            halves = {"layers": 3, "attention_heads": 2, "ffn_dim": 16}
            keys = {f"{half}_{key}": value for half in ("encoder", "decoder") for key, value in halves.items()}
            model = hf.WhisperForConditionalGeneration(hf.WhisperConfig(d_model=8, init_std=0.2, **keys))
            extractor = hf.WhisperFeatureExtractor()
        elif family == "ast":
            model = hf.ASTForAudioClassification(hf.ASTConfig(max_length=212, num_mel_bins=36, **sizes))
            extractor = hf.ASTFeatureExtractor(max_length=212, num_mel_bins=36)
        else:
            config = hf.Wav2Vec2Config(
                conv_dim=[8] * 7, num_conv_pos_embedding_groups=2, feat_extract_norm="layer", **sizes
            )
            model, extractor = hf.Wav2Vec2ForCTC(config), hf.Wav2Vec2FeatureExtractor(do_normalize=False)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return folder
