"""Pages with known words for the OCR benchmark: rendered ones, and scans with their labels."""

import random
import re
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

from PIL import Image, ImageDraw, ImageFilter, ImageFont

LATIN_FONTS = (
    *("LiberationSerif-Regular.ttf", "DejaVuSans.ttf", "LiberationSans-Regular.ttf"),
    *("LiberationMono-Regular.ttf", "FreeSerifItalic.ttf", "DejaVuSerif-Bold.ttf"),
)
CHINESE_FONTS = ("wqy-microhei.ttc", "uming.ttc", "ukai.ttc")
FONT_PACKAGES = (
    "fonts-liberation fonts-dejavu-core fonts-freefont-ttf fonts-wqy-microhei fonts-arphic-uming "
    "fonts-arphic-ukai"
)
CHINESE_WORDS = """我们 今天 会议 讨论 项目 进度 合同 金额 发票 号码 地址 北京 上海 银行 账户 付款
日期 产品 质量 检验 报告 客户 服务 电话 联系 工作 人员 需要 提供 相关 材料 根据 规定 办理 手续 学生
图书馆 借阅 医院 健康 检查 天气 温度 交通 运输 仓库 数量 单价 技术 研究 发展 经济 环境 保护 的 和
在 已经 谢谢 慢慢 编辑 繁荣 警察 赢得 鼓励 储蓄 2048 365""".split()  # noqa: SIM905
LAYOUTS = (
    # Width, height, size of the font, lines.
    (900, 700, 24, 10),
    (1240, 1754, 23, 30),
    (850, 1100, 14, 16),
    (2480, 3508, 42, 20),
    (1700, 2200, 18, 12),
)
_WORD = re.compile(r"[\u3400-\u9fff]|[^\W_\u3400-\u9fff]+")


def words(lines):
    """Runs of letters and digits, whatever their case. Each Chinese character is one."""
    return Counter(_WORD.findall(" ".join(lines).upper()))


def render(folder, fonts, count, seed):
    """Every third page is Chinese, and every second one is blurred, tilted and compressed."""
    english = re.findall(r"(?<= )[A-Za-z0-9]+[,.]?(?= )", " ".join(topics.values()))
    pages = {}
    for number in range(count):
        chance, is_chinese = random.Random(seed + number), number % 3 == 2
        width, height, size, rows = LAYOUTS[number % len(LAYOUTS)]
        name = chance.choice(CHINESE_FONTS if is_chinese else LATIN_FONTS)
        if (file := next(fonts.rglob(name), None)) is None:
            raise SystemExit(f"{fonts} has no {name}. Install the Debian packages {FONT_PACKAGES}.")
        font, page = ImageFont.truetype(file, size), Image.new("RGB", (width, height), "white")
        lines = []
        for row in range(rows):
            start = chance.randrange(len(english) - 20)
            line = chance.sample(CHINESE_WORDS, 16) if is_chinese else english[start : start + 14]
            line, space = line[: chance.randint(4, len(line))], "" if is_chinese else " "
            while font.getlength(space.join(line)) > 0.84 * width:
                line.pop()
            lines.append(space.join(line))
            place = 0.08 * width, height * (0.06 + 0.88 * row / rows)
            ImageDraw.Draw(page).text(place, lines[-1], "black", font)
        if number % 2:
            page = page.rotate(chance.uniform(-2, 2), Image.Resampling.BICUBIC, fillcolor="white")
            page = page.filter(ImageFilter.GaussianBlur(size / 35))
        path = folder / f"{number}.{'jpg' if number % 2 else 'png'}"
        page.save(path)
        pages[path] = lines
    return pages


def scans(folder: Path, count):
    """In SROIE's form: beside each JPEG a CSV file, whose rows have eight numbers and a text."""
    return {
        path: [row.split(",", 8)[-1] for row in path.with_suffix(".csv").read_text().splitlines()]
        for path in sorted(folder.glob("*.jpg"))[:count]
    }
