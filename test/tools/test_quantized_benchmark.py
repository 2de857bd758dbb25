from test.support.numbers import assert_close
from tfbridge.runtime.bundle import Bundle
from tools.models import quantized, quantized_exporting, stored


def test_every_form_of_the_llama_has_the_same_weights(tmp_path):
    quantized_exporting.export_llama(tmp_path, small=True)
    prompt = stored.draw_inputs(tmp_path, "llama_int4", 1)
    forms = [Bundle(quantized.load_llama(tmp_path, mode), backend="CPU") for mode in quantized.LLAMA_MODES]
    (tokens, logits), *others = (form(*prompt) for form in forms)
    for their_tokens, their_logits in others:
        assert_close(their_tokens, tokens)
        assert_close(their_logits, logits, 0.05)
