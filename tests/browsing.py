"""What tests ask of a page in a browser."""

_BROKEN_WORDS = """root => {
    const broken = [], texts = document.createTreeWalker(root, NodeFilter.SHOW_TEXT);
    while (texts.nextNode()) {
        for (const word of texts.currentNode.data.matchAll(/\\w+/g)) {
            const range = new Range();
            range.setStart(texts.currentNode, word.index);
            range.setEnd(texts.currentNode, word.index + word[0].length);
            const lines = new Set([...range.getClientRects()].map(box => box.top));
            if (lines.size > 1) broken.push(word[0]);
        }
    }
    return broken;
}"""


def broken_words(page, selector):
    """The words in these elements that run over two lines."""
    return [word for each in page.locator(selector).all() for word in each.evaluate(_BROKEN_WORDS)]
