import pytest
from token_helpers import make_pairs

from pairtune.data.language import detect_language

ENGLISH = {
    "prose": "The café was closed, so we went home.|What does 你好 mean in English, and why?",
    "titles": "USB-C cable 2m black|Men's running shoes size 10|La Brea ceramic mug 12 oz|"
    "Die cast model car 1:24|Stainless steel pan 28cm|Wireless mouse 2.4GHz",
    "one brand": "Nestlé cocoa 500g|Nestlé milk powder|Nestlé cereal bar",
    "queries": "cheap flights|weather tomorrow|python sort list",
    "no letters": "12 34|5.6|",
}
CHINESE = {
    "simplified": "我的订单什么时候发货？|怎么修改密码",
    "traditional": "請問這個怎麼退貨|今天天氣很好",
    "with brands": "iPhone 15 手机壳怎么清洗|华为 Mate 充电很慢怎么办",
}
OTHER = {
    "Japanese": "注文はいつ届きますか|東京駅の営業時間を確認したい",
    "Korean": "주문은 언제 도착하나요|비밀번호를 바꾸고 싶어요",
    "Russian": "Когда придёт мой заказ?|Как сменить пароль на iPhone",
    "Arabic": "متى يصل طلبي|كيف أغير كلمة المرور",
    "Hindi": "मेरा ऑर्डर कब आएगा|पासवर्ड कैसे बदलें",
    "Thai": "สินค้าจะมาถึงเมื่อไหร่|เปลี่ยนรหัสผ่านอย่างไร",
    "German": "Ein Mann spielt Gitarre.|Was kostet der Versand nach Berlin?",
    "French": "Quand arrive ma commande ?|Je veux changer le mot de passe.",
    "Spanish": "Un hombre toca la guitarra.|Quiero cambiar mi pedido.",
    "Italian": "Un uomo suona la chitarra.|Quando arriva il mio ordine?",
    "Dutch": "Wanneer komt mijn pakket?|Hoe kan ik het wachtwoord wijzigen?",
    "Polish": "Kiedy dotrze moje zamówienie?|Jak zmienić hasło?",
    "Turkish": "Siparişim ne zaman gelir?|Şifremi nasıl değiştiririm?",
    "Vietnamese": "Khi nào đơn hàng đến?|Làm sao để đổi mật khẩu?",
    "Indonesian": "Kapan pesanan saya tiba?|Bagaimana cara mengganti kata sandi?",
    "English with French": "Where is my order?|Où est la commande que je vous ai passée ?",
    "English with Chinese": "Where is my order, and when will it come?|我的订单在哪里",
}
CASES = [
    pytest.param(texts, language, id=name)
    for language, kinds in {"english": ENGLISH, "chinese": CHINESE, "other": OTHER}.items()
    for name, texts in kinds.items()
]


@pytest.mark.parametrize(("texts", "language"), CASES)
def test_language(texts, language):
    texts = texts.split("|") * 20
    assert detect_language(make_pairs(texts, texts[::-1])) == language
    assert detect_language(make_pairs(texts)) == language


def test_the_whole_file_is_looked_at():
    texts = ["Where is my order?"] * 2000 + ["Когда придёт мой заказ?"] * 3000
    assert detect_language(make_pairs(texts)) == "other"
